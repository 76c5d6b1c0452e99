"""Two tables, each imported and exported through the schema that an API would use."""

from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, BaseModel, EmailStr, Field, PastDate

from hery_pipelines import Lookup, Resource
from resources.models import Company, Contact, Group, Stage


class CompanyIn(BaseModel):
    name: str = Field(min_length=2)
    city: str | None = None
    postal_code: str | None = None


class ContactIn(BaseModel):
    email: Annotated[EmailStr, AfterValidator(str.lower)] = Field(title="E-mail", description="Identifies the contact.")
    name: str = Field(min_length=2, title="Full name")
    phone: str | None = None
    group: str | None = Field(default=None, description="A group that does not exist yet is created.")
    company: str | None = Field(default=None, description="A company that does not exist yet is created.")
    stage: Stage = Stage.LEAD
    birthday: PastDate | None = None
    credit_limit: Decimal | None = Field(default=None, ge=0, description="In euros.")
    subscribed: bool = Field(default=True, description="Whether they get the newsletter.")
    notes: str | None = None


companies = Resource(Company, CompanyIn, key="name")
contacts = Resource(
    Contact, ContactIn, key="email", lookups={"group": Lookup(Group.name), "company": Lookup(Company.name)}
)
